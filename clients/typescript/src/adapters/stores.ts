/** Where conversations are kept between runs. */

/// <reference types="node" />
import { mkdir, open, readFile, rename, rm } from "node:fs/promises";
import { join, resolve } from "node:path";

import { sha256 } from "../call-ids.js";

/** Texts by session. A Redis client will do. */
export interface Store {
  get(session: string): string | null | undefined | Promise<string | null | undefined>;
  set(session: string, text: string): unknown;
}

/** A store with a file for each conversation. */
export class Folder implements Store {
  readonly #path: string;

  constructor(path: string) {
    this.#path = resolve(path);
  }

  async get(session: string): Promise<string | null> {
    try {
      return await readFile(await this.#file(session, "json"), "utf8");
    } catch (error) {
      if ((error as { code?: string }).code === "ENOENT") return null;
      throw error;
    }
  }

  /** A crash leaves the old text or the new one, and never a part. */
  async set(session: string, text: string): Promise<void> {
    await mkdir(this.#path, { recursive: true, mode: 0o700 });
    const draft = await this.#file(session, "draft");
    const file = await open(draft, "w");
    try {
      await file.writeFile(text);
      await file.sync();
    } finally {
      await file.close();
    }
    await rename(draft, await this.#file(session, "json"));
  }

  /** Forget a conversation that is over, as when its customer asks to be erased. */
  async delete(session: string): Promise<void> {
    for (const ending of ["json", "draft"]) await rm(await this.#file(session, ending), { force: true });
  }

  /** A session's name may hold anything, so the file is named by its digest. */
  async #file(session: string, ending: string): Promise<string> {
    return join(this.#path, `${await sha256(String(session))}.${ending}`);
  }
}
