"""The range that a measured value must lie in."""

from dataclasses import dataclass, replace
from decimal import Context, Decimal
from typing import Any, Self

from flows.engine.checks.values import as_instant, as_number, compare, show

# Twice the digits of BigQuery's BIGNUMERIC, the widest number that a check meets, so that nothing rounds at an edge.
EXACT = Context(prec=160)


@dataclass(frozen=True)
class Edge:
    value: Any
    included: bool = True

    def admits(self, value: object, side: int) -> bool:
        order = compare(value, self.value)
        return order == side or (order == 0 and self.included)


@dataclass(frozen=True)
class Bounds:
    """A lower edge, an upper edge or both. Equality is two included edges at one value."""

    lower: Edge | None = None
    upper: Edge | None = None

    @classmethod
    def exactly(cls, value: object) -> Self:
        return cls(Edge(value), Edge(value))

    @property
    def edges(self) -> list[Edge]:
        return [edge for edge in (self.lower, self.upper) if edge]

    def __contains__(self, value: object) -> bool:
        return all(edge.admits(value, side) for edge, side in ((self.lower, 1), (self.upper, -1)) if edge)

    def __str__(self) -> str:
        if self.lower and self.lower == self.upper:
            return f"= {show(self.lower.value)}"
        return " and ".join(
            f"{sign}{'=' * edge.included} {show(edge.value)}"
            for edge, sign in ((self.lower, ">"), (self.upper, "<"))
            if edge
        )

    def possible(self) -> Self:
        """These bounds, or a ValueError if no value could meet them."""
        if self.lower and self.upper:
            low, high = self.lower.value, self.upper.value
            numbers = as_number(low), as_number(high)
            order = compare(low, high) if None in numbers else compare(*numbers)
            if order is None or order > 0 or (order == 0 and not (self.lower.included and self.upper.included)):
                raise ValueError(f"no value can be {self}; correct the bounds")
        return self

    def widened(self, fraction: Decimal | None, absolute: Decimal | None) -> Self:
        """Move each edge outwards by a fraction of its size or by an amount, whichever is more."""
        if not fraction and not absolute:
            return self

        def moved(edge: Edge | None, direction: int) -> Edge | None:
            if edge is None:
                return None
            number = as_number(edge.value)
            if number is None or isinstance(edge.value, bool):
                advice = "move the date itself" if as_instant(edge.value) else "remove it"
                raise ValueError(f"a tolerance needs a numeric bound, and {show(edge.value)} is not one; {advice}")
            if not number.is_finite():
                return edge
            margin = max(EXACT.multiply(number.copy_abs(), fraction or 0), absolute or Decimal(0))
            return replace(edge, value=EXACT.fma(direction, margin, number))

        return replace(self, lower=moved(self.lower, -1), upper=moved(self.upper, 1))
