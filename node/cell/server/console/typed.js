// JSON that the operator types. It is sent as typed, so that every digit is kept.

const TOKEN =
  /[ \t\r\n]*(?:(?<text>"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*")|(?<atom>true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?)|(?<other>[^]|$))/y;
const HINT = 'Text needs double quotes, as in "paid" or {"id": 7}.';

/** Throws unless `typed` is one whole value. Browsers' own messages often lack a position. */
function check(typed) {
  let token;
  const advance = () => (token = TOKEN.exec(typed).groups);
  const accept = (mark) => token.other === mark && advance();

  function refuse(expected) {
    const before = typed.slice(0, TOKEN.lastIndex - (token.text ?? token.atom ?? token.other).length).split("\n");
    const place = `line ${before.length}, column ${[...before.at(-1)].length + 1}`;
    const isBrokenText = token.other === '"';
    const problem = isBrokenText ? "this text is not closed on its line, or has a bad escape" : `expected ${expected}`;
    throw new Error(`That is not JSON at ${place}: ${problem}. ${HINT}`);
  }

  function items(closing, item) {
    if (accept(closing)) return;
    do item();
    while (accept(","));
    if (!accept(closing)) refuse(`a comma or ${closing}`);
  }

  function entry() {
    if (!token.text) refuse("a key");
    advance();
    if (!accept(":")) refuse("a colon");
    value();
  }

  function value() {
    if (accept("[")) items("]", value);
    else if (accept("{")) items("}", entry);
    else if (token.text || token.atom) advance();
    else refuse("a value");
  }

  TOKEN.lastIndex = 0;
  advance();
  value();
  if (token.other !== "") refuse("nothing more");
}

/** The JSON of `fields`, which is not empty, and one more. `typed` starts the second line, to keep its columns. */
export function bodyWith(fields, name, typed) {
  check(typed); // One whole value cannot reach into the fields around it.
  return `${JSON.stringify(fields).slice(0, -1)},"${name}":\n${typed}}`;
}

/** The server finds further mistakes, such as a repeated key, and counts their lines in the whole body. */
export function relocate(error) {
  if (error.code === "invalid" && error.line > 1) {
    error.message = error.message.replace(`line ${error.line}`, `line ${error.line - 1}`);
  }
  return error;
}
