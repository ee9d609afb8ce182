from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser

from console.management import DJANGO_FLAGS
from loops.audit import bundles, signing


class Command(BaseCommand):
    """With --bundle it runs without settings, so nothing at the top of this file may import a model."""

    help = "Check the audit log, and the records against it. Exits with 0 if they are intact, and 1 if not."
    requires_system_checks = []
    suppressed_base_arguments = DJANGO_FLAGS

    def add_arguments(self, parser: CommandParser) -> None:
        parser.allow_abbrev = False
        file: dict[str, Any] = {"type": Path, "metavar": "FILE"}
        parser.add_argument("--checkpoint", help="also check that the log still holds what this saw", **file)
        parser.add_argument("--bundle", help="check an exported bundle instead, with no database", **file)
        parser.add_argument("--public-key", help="the key that signed the bundle or the checkpoint", **file)

    def handle(self, *, checkpoint: Path | None, bundle: Path | None, public_key: Path | None, **_: Any) -> None:
        try:
            key = signing.read_public_key(public_key) if public_key else None
            if bundle:
                self.check_bundle(bundle, key, checkpoint)
            else:
                self.check_database(checkpoint, key)
        except signing.Unverified as error:
            self.stdout.write(f"Not verified. {error}")
            raise SystemExit(1) from None

    def check_bundle(self, path: Path, key: Ed25519PublicKey | None, checkpoint: Path | None) -> None:
        if key is None:
            raise CommandError("--bundle needs --public-key. `countersign checkpoint --public-key` prints that key.")
        seen = signing.read_checkpoint(checkpoint, key)[0] if checkpoint else None
        read = bundles.check(path, key, seen)
        entries = f"entries {read.first} to {read.length}" if read.length >= read.first else "no entries"
        self.stdout.write(f"Intact: {entries} and {read.previews} previews, sealed at {read.sealed_at}.")
        if absent := read.decisions - read.previews:
            causes = "sensitive values, erasure or length"
            if read.sensitive_previews is not None:
                causes = f"{read.sensitive_previews} for sensitive values, any others for erasure or length"
            self.stdout.write(f"Previews left out: {absent} of {read.decisions} ({causes}).")
        if read.signed.checked:
            origins = ", ".join(ascii(origin)[1:-1] for origin in sorted(read.signed.origins))
            self.stdout.write(f"Passkey signatures that hold: {read.signed.checked}. They were made at {origins}.")
        if earlier := read.signed.by_earlier_keys:
            self.stdout.write(
                f"The keys of {earlier} were added before this period, so it does not show whose they are."
            )
        self.stdout.write(f"Log {read.log}\nHead {read.head}")
        if seen:
            self.stdout.write(f"The checkpoint vouches for the log up to entry {seen.length}.")

    def check_database(self, checkpoint: Path | None, key: Ed25519PublicKey | None) -> None:
        from loops.audit.verify import verify

        database = settings.DATABASES["default"]
        if "sqlite" in str(database["ENGINE"]) and not Path(str(database["NAME"])).exists():
            raise signing.Unverified(f"There is no database at {database['NAME']}. Is COUNTERSIGN_HOME set?")
        result = verify(checkpoint, key)
        if result.problems:
            raise signing.Unverified("\nAlso: ".join(result.problems))
        self.stdout.write(f"Intact: {result.length} entries, and the records agree with them.")
        if result.anchored_to is None:
            self.stdout.write("No checkpoint was checked. Only one kept elsewhere shows a rebuilt or rolled-back log.")
        else:
            self.stdout.write(f"A checkpoint vouches for the log up to entry {result.anchored_to}.")
