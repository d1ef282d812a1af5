"""A Pygments lexer for rune. Pygments finds it through an entry point, and nothing in cell imports it."""

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from cell_rune.library.catalogue import BUILTINS
from cell_rune.stops import Subject

KEYWORDS = (
    *("break", "catch", "continue", "else", "fn", "for", "if", "in"),
    *("let", "loop", "match", "rebind", "return", "try", "while"),
)
SUBJECTS = [name for name in Subject._fields if name != "event"]  # These are written after a `~`.
NAME = r"[^\W\d]\w*"
# These are keywords only where no variable could stand, which a highlighter can judge only by the next token.
SOFT_KEYWORDS = (
    r"(receive|undo)(?=\s*\{)",
    r"workflow(?=\s*;)",
    r'import(?=\s*")',
    r"as(?=[ \t]+[^\W\d]\w*\s*;)",
    r"after(?=[ \t]+(?!in\b|if\b)[\w~(])",
    r'initial(?=[ \t]+(?!in\b|if\b)[\w"({\[])',
)


class RuneLexer(RegexLexer):
    name = "Rune"
    aliases = ("rune",)
    filenames = ("*.rune",)

    tokens = {  # noqa: RUF012  (Pygments reads this attribute.)
        "root": [
            (r"\s+", Whitespace),
            (r"///(?!/).*", String.Doc),
            (r"//.*", Comment.Single),
            (r"/\*[\s\S]*?(\*/|\Z)", Comment.Multiline),
            (r'"', String.Double, "text"),
            (r"0[xX][0-9a-fA-F_]+", Number.Hex),
            (r"\d[\d_]*(\.\d[\d_]*([eE][-+]?\d+)?|[eE][-+]?\d+)", Number.Float),
            (r"\d[\d_]*", Number.Integer),
            (
                words(SUBJECTS, prefix="~", suffix=r"\b"),
                Name.Builtin.Pseudo,
            ),
            (rf"(host)(::)({NAME})", bygroups(Name.Builtin, Operator, Name.Function)),
            (r"\.\.", Operator),
            # Any word can be a key, whatever it would mean elsewhere.
            (rf"(\.)({NAME})", bygroups(Punctuation, Name.Attribute)),
            (rf"{NAME}(?=\s*:(?!:))", Name.Attribute),
            (rf"(fn)(\s+)({NAME})", bygroups(Keyword, Whitespace, Name.Function)),
            (words(KEYWORDS, suffix=r"\b"), Keyword),
            ("|".join(SOFT_KEYWORDS), Keyword),
            (words(("true", "false", "null"), suffix=r"\b"), Keyword.Constant),
            (r"event\b", Name.Builtin.Pseudo),
            (words([*BUILTINS], suffix=r"(?=\s*\()"), Name.Builtin),
            (NAME, Name),
            (r"=>|[=!<>]=?|&&|\|\|?|[-+*/%]", Operator),
            (r"[()\[\]{},;:.]", Punctuation),
        ],
        "text": [
            (r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})', String.Escape),
            (r'[^"\\\n]+', String.Double),
            (r'"', String.Double, "#pop"),
        ],
    }
