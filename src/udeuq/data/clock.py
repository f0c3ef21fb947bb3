"""Model time from numbers or dates. Dates count in days."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from udeuq.data import dates
from udeuq.data.numbers import to_number
from udeuq.errors import InputError

Moment = Decimal | datetime  # decimal, so that 2020.3 - 2020 is 0.3


def to_moment(text: str) -> Moment:
    number = to_number(text)
    if number is not None and not math.isnan(number):
        return Decimal(text)
    if len(meanings := set(dates.readings(text).values())) == 1:
        text = meanings.pop()
    if re.match(r"\d{4}-\d\d-\d\d", text):
        try:
            date = datetime.fromisoformat(text)
            return date.astimezone(UTC).replace(tzinfo=None) if date.tzinfo else date
        except (ValueError, OverflowError) as failure:
            raise InputError(f"'{text}' is not a date ({failure}). Correct it.") from None
    raise InputError(f"'{text}' is not a time. Write a number, or a date as YYYY-MM-DD.")


def to_text(moment: Moment) -> str:
    return str(moment).removesuffix(" 00:00:00")


def elapsed(origin: Moment, moment: Moment) -> float:
    if isinstance(origin, datetime) and isinstance(moment, datetime):
        return (moment - origin) / timedelta(days=1)
    if isinstance(origin, Decimal) and isinstance(moment, Decimal):
        return float(moment - origin)
    raise InputError(
        f"{to_text(moment)} cannot be measured from the origin {to_text(origin)}. Use dates for "
        "both, or numbers for both."
    )


def earlier(moment: Moment, by: float) -> Moment:
    if isinstance(moment, datetime):
        return moment - timedelta(days=by)
    return moment - Decimal(f"{by:.12g}")
