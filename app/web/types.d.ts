// Types that several modules share. They are global, so that JSDoc comments can name them without an import.

/** Anything that lit-html can render. */
type Content = unknown;

/** A document of the API, whose fields /openapi.json describes. */
// biome-ignore lint/suspicious/noExplicitAny: the API validates its own documents
type ApiDocument = Record<string, any>;

type JobKind = "attack" | "audit" | "prediction" | "dataset" | "model";

interface Job {
  id: string;
  kind: JobKind;
  status: "queued" | "running" | "succeeded" | "failed" | "canceled";
  progress: number;
  seconds_left: number | null;
  waiting_for: string | null;
  verdict: "pass" | "fail" | "inconclusive" | null;
  filename: string;
  spec: ApiDocument;
  error: string | null;
  warnings: string[];
  result: ApiDocument;
  created_at: string;
}

interface ViewContext {
  /** The URL's fragment, without `#` and the query. */
  path: string;
  params: Record<string, string>;
  query: Record<string, string>;
  /** Aborts on navigation. */
  signal: AbortSignal;
  /** Renders the view. It may be called repeatedly. */
  show(title: string, content: Content): void;
}

interface FieldOptions<Value> {
  /** The field's path in the request, by which an error finds it. */
  id: string;
  label: string;
  hint?: string;
  value?: Value;
  onChange(value: Value): void;
}

/** The text and the checkbox states of a form's fields, by property name. */
type Entries = Record<string, string | boolean>;

/** Coordinates are flat lists of x, y and z. Colors are values in [0, 1], one for each point or vertex. */
interface Side {
  points: number[];
  colors: number[];
  /** Where each point started, if the clouds have corresponding rows. */
  origins?: number[];
  /** With `colors`, it is drawn opaque. */
  mesh?: { vertices: number[]; faces: number[]; colors?: number[] } | null;
}

interface Frame {
  clean: Side;
  adversarial: Side;
}
