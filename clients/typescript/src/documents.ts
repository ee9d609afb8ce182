/** What the server answers. The names are the API's own. */

/** A tool, as Chat Completions takes it. */
export interface Tool {
  type: "function";
  function: { name: string; description: string; parameters: Record<string, unknown> };
}

/** What the model is to be told of a call. */
export interface Result {
  ok: boolean;
  data?: unknown;
  error?: { code: string; message: string };
  /** A service has accepted the write, and will finish it later. */
  pending?: true;
  /** What ran, if a person changed the arguments. */
  edited_arguments?: Record<string, unknown>;
}

/** What a model can be told of a call that has no result yet. */
export interface NoResultYet {
  status: "pending" | "unknown";
  request_id?: string;
  link?: string;
  message: string;
}

export interface ListedCall {
  id: string;
  task: string;
  session: string | null;
  /** The page on which a person decides. */
  link: string;
  call_id: string;
  tool: string;
  arguments: string;
  outcome: string | null;
  code: string | null;
  /** How an accepted write has ended. */
  settlement: Result | null;
  operation: string | null;
  state: string | null;
  claimable: boolean;
  collected: boolean;
}

export interface Call extends ListedCall {
  result: Result | null;
}

export interface ReadyCalls {
  items: ListedCall[];
  /** Keep this, and pass it as the next cursor. */
  next: string;
}

export interface Claim {
  operation_id: string;
  arguments: string;
  deadline: string;
}
