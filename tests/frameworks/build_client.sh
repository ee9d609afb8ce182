#!/usr/bin/env bash
# Builds the TypeScript client among the frameworks' node modules, where tests can import it, and packs it beside them.
set -euo pipefail
cd "$(dirname "$0")/../.."
frameworks=$PWD/.venv/frameworks
package=$frameworks/node_modules/countersign-client

rm -rf "$package" "$frameworks"/countersign-client-*.tgz
cp -R clients/typescript "$package"
cd "$package"
npm pack --loglevel error --pack-destination "$frameworks"
