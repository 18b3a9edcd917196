"""The algebra of a formula's right side, which refuses whatever a reader would take for arithmetic."""

import ast
import dataclasses
import keyword
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from formulaic.parser.algos.tokenize import tokenize

MOST_PRODUCTS = 1_000_000  # a second's work, and far more terms than a fit could hold
_TEXT_OR_QUOTED_NAME = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


@dataclasses.dataclass(frozen=True)
class Factor:
    """A column, a Python expression, a number or a `Bar`. A column named like an expression is another factor."""

    name: str
    kind: Literal["column", "code", "number", "bar"]
    tree: ast.expr = dataclasses.field(compare=False, repr=False)

    def __hash__(self) -> int:
        return hash(self.name)  # quicker than the default, which a wide formula notices

    @classmethod
    def column(cls, name: str) -> "Factor":
        """The column of this name."""
        return cls(name, "column", ast.Name(quoted(name)))

    @classmethod
    def code(cls, source: str) -> "Factor":
        """A Python expression, in which backticks may quote names."""
        names: dict[str, str] = {}
        prefix = "_" * (1 + max(map(len, re.findall("_+", source)), default=0))  # starts no name in the source

        def alias(match: re.Match[str]) -> str:
            if match[1]:
                return match[1]
            names[name := f"{prefix}{len(names)}"] = quoted(match[2])
            return f" {name} "

        tree = ast.parse(f"({_TEXT_OR_QUOTED_NAME.sub(alias, source)})", mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
        return cls.column(unquoted(tree.id)) if isinstance(tree, ast.Name) else cls(ast.unparse(tree), "code", tree)

    @classmethod
    def number(cls, digits: str) -> "Factor":
        """The intercept's 1, or a multiplier as in 2:x."""
        return cls(digits, "number", ast.Constant(float(digits)))


Term = tuple[Factor, ...]
Terms = dict[frozenset[Factor], Term]  # in order, and a:b is b:a
INTERCEPT: Term = (Factor.number("1"),)


class Token(NamedTuple):
    """An operator or bracket, or else a factor."""

    text: str
    factor: Factor | None = None


class Bar(NamedTuple):
    """`(terms | labels)`, or with `||` if the effects are not correlated."""

    text: str
    terms: list[Term]
    labels: list[Term]
    correlated: bool


def quoted(name: str) -> str:
    """A column's name as an expression spells it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def unquoted(spelling: str) -> str:
    """The inverse of `quoted`."""
    return spelling[1:-1] if spelling.startswith("`") else spelling


def degree(term: Term) -> int:
    """How many variables a term multiplies."""
    return sum(factor.kind != "number" for factor in term)


def sides(formula: str) -> list[str]:
    """The text on each side of a `~`."""
    formula = _TEXT_OR_QUOTED_NAME.sub(_escaped, formula)
    cuts = [
        formula.index("~", token.source_start)
        for token in tokenize(formula)
        if token.kind is token.Kind.OPERATOR and "~" in token.token
    ]
    return [formula[start + 1 : end].strip() for start, end in zip([-1, *cuts], [*cuts, None], strict=True)]


def tokens(text: str) -> list[Token]:
    """One side's operators, brackets and factors."""
    found = []
    for token in tokenize(text):
        word, kind = token.token, token.kind
        if kind is token.Kind.PYTHON:
            factor = Factor.code(word)
            found.append(Token(ast.unparse(factor.tree), factor))
        elif kind is token.Kind.NAME:
            found.append(Token(quoted(word), Factor.column(word)))
        elif kind is token.Kind.VALUE and re.fullmatch(r"\d+\.?\d*|\.\d+", word):
            found.append(Token(word, Factor.number(word)))
        else:
            found += [Token(symbol) for symbol in re.findall(r"\*\*|in|.", word)]
    return found


class Reader:
    """Expands one side into terms. Each method reads one level of precedence, from `+` down to a single factor."""

    def __init__(self, text: str, columns: Sequence[str] | None, dot: Sequence[str]) -> None:
        self._tokens, self._at, self._columns, self._dot = [*tokens(text), Token("")], 0, columns, dot
        self.dotted = any(token.text == "." for token in self._tokens)
        self.nestings: list[tuple[set[Factor], str]] = []  # each a/b, with the complaint if both turn out numeric
        self.bars: dict[Factor, Bar] = {}

    def read(self, intercept: bool = True) -> list[Term]:
        """The terms, with the simpler ones first."""
        terms = self._sum(_terms(INTERCEPT) if intercept else {}, bracketed=False)
        self._expect("")
        return self._checked(terms)

    def _checked(self, found: Terms) -> list[Term]:
        terms = list(found.values())
        for term in terms:
            if not degree(term) and term != INTERCEPT:
                name = term[-1].name
                self.refuse(f"{name} is not a term: write I(x + {name}) for a sum, or `{name}` for a column so named")
        if len({frozenset(f for f in term if f.kind != "number") for term in terms}) < len(terms):
            self.refuse("a term appears twice, with different multipliers")
        return sorted(terms, key=degree)

    def refuse(self, reason: str) -> None:
        """Stop at something that has a meaning in the algebra, but hardly the one its writer had in mind."""
        raise ValueError(reason)

    def _sum(self, terms: Terms, bracketed: bool = True) -> Terms:
        first = previous = self._at
        while self._at == first or self._next in ("+", "-"):
            minus = False
            while self._next in ("+", "-"):
                minus ^= self._take().text == "-"
            start, operand = self._at, self._product()
            if self._since(start) == ["0"]:
                operand, minus = _terms(INTERCEPT), not minus
            elif minus and (absent := [term for key, term in operand.items() if key not in terms]):
                harmless = absent == [INTERCEPT] and not bracketed  # as in 0 + x - 1
                if not harmless:
                    self._check_removal(absent, len(absent) == len(operand), first, previous)
            if minus:
                terms = {key: term for key, term in terms.items() if key not in operand}
            else:
                terms.update({key: term for key, term in operand.items() if key not in terms})
            previous = start
        return terms

    def _check_removal(self, absent: list[Term], nothing_removed: bool, first: int, previous: int) -> None:
        if "." in self._since(first):
            for factor in (factor for term in absent for factor in term):
                if factor.kind == "column" and self._columns is not None and factor.name not in self._columns:
                    self.refuse(f"column {factor.name!r} is not in the data, so it cannot be left out")
        elif nothing_removed:
            self.refuse(
                f"- leaves a term out, and there is none to leave out in {self._spelt(previous)}: "
                f"to subtract, write I({self._arithmetic(previous)})"
            )

    def _product(self) -> Terms:
        start, left = self._at, self._interaction()
        while self._next in ("*", "/", "in"):
            symbol, right = self._take().text, self._interaction()
            if not all(map(degree, [*left.values(), *right.values()])):
                self.refuse(f"{self._spelt(start)} is not arithmetic here: write I({self._arithmetic(start)})")
            if symbol == "*":
                left = _terms(*left.values(), *right.values(), *self._crossed(left, right, start).values())
                continue
            outer, inner = (left, right) if symbol == "/" else (right, left)
            if symbol == "/":
                complaint = (
                    f"{self._spelt(start)} nests terms within a category, and these are numbers: "
                    f"to divide, write I({self._arithmetic(start)})"
                )
                self.nestings.append((_factors(left) | _factors(right), complaint))
            whole = tuple(dict.fromkeys(factor for term in outer.values() for factor in term))
            left = _terms(*outer.values(), *self._crossed(_terms(whole), inner, start).values())
        return left

    def _interaction(self) -> Terms:
        start, left = self._at, self._power()
        while self._next == ":":
            self._take()
            left = self._crossed(left, self._power(), start)
        return left

    def _power(self) -> Terms:
        start, base = self._at, self._operand()
        if self._next not in ("**", "^"):
            return base
        self._take()
        exponent = self._at
        if self._next == "-":
            self._take()
        self._power()
        order = "".join(self._since(exponent)).strip("()")
        complaint = f"{self._spelt(start)} is not a power here: write I({self._arithmetic(start)})"
        if not order.isdecimal() or not int(order):
            raise ValueError(complaint)
        terms = base
        for _ in range(min(int(order), len(base)) - 1):
            terms = _interactions(terms, base)
        idle = len(terms) == len(base) and int(order) > 1 and "." not in self._since(start)
        if idle or not all(map(degree, base.values())):
            self.refuse(complaint)
        return terms

    def _operand(self) -> Terms:
        if (factor := self._tokens[self._at].factor) is not None:
            self._take()
            return _terms((factor,))
        if self._next == ".":
            self._take()
            return _terms(*((Factor.column(name),) for name in self._dot))
        closing = "]" if self._next == "[" else ")"
        self._expect("(", "[")
        if self._bar_follows():
            return _terms((self._bar(closing),))
        terms = self._sum({})
        self._expect(closing)
        return terms

    def _bar_follows(self) -> bool:
        """Whether the bracket that has just opened holds a `|` of its own."""
        depth = 0
        for token in self._tokens[self._at :]:
            depth += (token.text in ("(", "[")) - (token.text in (")", "]"))
            if depth < 0 or (token.text == "|" and not depth):
                return depth == 0
        return False

    def _bar(self, closing: str) -> Factor:
        start, terms = self._at - 1, self._sum(_terms(INTERCEPT), bracketed=False)
        self._expect("|")
        if not (correlated := self._next != "|"):
            self._take()
        nestings, labels = len(self.nestings), self._sum({})
        del self.nestings[nestings:]  # labels nest, even if they are numbers
        self._expect(closing)
        text = self._spelt(start, **{"|": " | "}).replace("|  |", "||")
        factor = Factor(text, "bar", ast.Constant(None))
        self.bars[factor] = Bar(text, self._checked(terms), list(labels.values()), correlated)
        return factor

    def _crossed(self, left: Terms, right: Terms, start: int) -> Terms:
        """The interactions, unless a factor meets itself and its square would vanish. (a + b):(a + b) is an idiom."""
        shared = sorted(ast.unparse(f.tree) for f in _factors(left) & _factors(right) if f.kind != "number")
        if shared and "." not in self._since(start) and (len(left) == 1 or left.keys() != right.keys()):
            self.refuse(
                f"{self._spelt(start)} has {shared[0]} on both sides, which does not square it: "
                f"write I({shared[0]}**2), or leave it out of one side"
            )
        return _interactions(left, right)

    @property
    def _next(self) -> str:
        return self._tokens[self._at].text

    def _take(self) -> Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _expect(self, *allowed: str) -> None:
        if (found := self._take().text) in allowed:
            return
        if found == "|":
            raise SyntaxError("put random effects in brackets, as in (1 | g), and write I(a | b) for a or b")
        raise SyntaxError(
            f"{found!r} is out of place; put arithmetic and comparisons inside I(...), and unusual names in backticks"
            if found
            else "it ends too early"
        )

    def _since(self, start: int) -> list[str]:
        return [token.text for token in self._tokens[start : self._at]]

    def _spelt(self, start: int, **respelt: str) -> str:
        words = [respelt.get(word, word) for word in self._since(start)]
        spaced = "".join(f" {word} " if word in ("+", "-", "*", "/") else word for word in words)
        return re.sub(r"(^|\(|\*\*) - ", r"\1-", spaced).strip()  # a sign is not spaced

    def _arithmetic(self, start: int) -> str:
        return self._spelt(start, **{"^": "**", ":": "*"})


def _escaped(match: re.Match[str]) -> str:
    """formulaic's tokenizer would count the brackets in text such as '(0, 5]', so they are spelt as escapes."""
    raw = "\\" in match[0] or match.string[: match.start()].endswith(("r", "R"))
    return match[0] if raw or not match[1] else re.sub(r"[][()`]", lambda char: f"\\x{ord(char[0]):x}", match[0])


def _terms(*terms: Term) -> Terms:
    unique: Terms = {}
    for term in terms:
        unique.setdefault(frozenset(term), term)
    return unique


def _factors(terms: Terms) -> set[Factor]:
    return {factor for term in terms.values() for factor in term}


def _interactions(left: Terms, right: Terms) -> Terms:
    if len(left) * len(right) > MOST_PRODUCTS:
        raise ValueError(f"the formula multiplies out to more than {MOST_PRODUCTS:,} terms")
    return _terms(*(tuple(dict.fromkeys(one + other)) for one in left.values() for other in right.values()))
