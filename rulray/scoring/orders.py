"""Work orders that are missing, or whose unit is not in the readings. A renewed unit would then look worn."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.models.model import TrainedModel
from rulray.scoring.scales import typical_life
from rulray.scoring.status import add_status

MAY_BE_RENEWED = 0.5  # of a typical life


def _plain(name: str) -> str:
    """A name as it is compared: `p7` for `P-007`."""
    return "".join(part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", name.casefold()))


def _number(name: str) -> str:
    return re.sub(r"\D", "", _plain(name)) or _plain(name)


def unlike(names: list[str], rows: pa.Table) -> list[str]:
    """Those of `names` that cannot be another spelling of a unit in `rows`."""
    known = set(map(_plain, rows["unit"].to_pylist())) if names else set()
    return [name for name in names if _plain(name) not in known]


def check_orders(
    rows: pa.Table, events: pa.Table | None, where: str, whole: bool
) -> tuple[pa.Table, list[str]]:
    """The rows of a RUL table, flagged where an order seems meant for them, and the names that match no unit.

    Orders of which none matches are an error, unless the rows may be only some of the fleet (not `whole`) and
    no name is like another.
    """
    if events is None:
        return rows, []
    named = pc.unique(events["unit"])
    unknown = sorted(named.filter(pc.invert(pc.is_in(named, rows["unit"].combine_chunks()))).to_pylist())
    if not unknown:
        return rows, []
    units, alike = rows["unit"].to_pylist(), {_plain(name): name for name in unknown}
    if len(unknown) == len(named) and (whole or set(map(_number, unknown)) & set(map(_number, units))):
        raise RulrayError(
            f"{where}: none of its units ({some(unknown)}) is in the readings ({some(units)}). Spell them alike."
        )
    meant = ((row, alike.get(_plain(unit))) for row, unit in enumerate(units))
    details = {row: f"a work order for {name} may mean this unit" for row, name in meant if name}
    return _with_status(rows, "unmatched_event", details), unknown


def mark_unordered(rows: pa.Table, model: TrainedModel) -> pa.Table:
    """With no work orders, flag the logs that are long enough to hold a renewal, if the model's fleet had such."""
    if not model.training.get("renewals"):
        return rows
    old = pc.indices_nonzero(pc.greater(rows["age"], MAY_BE_RENEWED * typical_life(model))).to_pylist()
    remedy = "it may have been renewed: give --events, with only its header if no unit was"
    return _with_status(rows, "no_work_orders", dict.fromkeys(old, remedy))


def _with_status(rows: pa.Table, name: str, details: dict[int, str]) -> pa.Table:
    status, detail = rows["status"].to_pylist(), rows["detail"].to_pylist()
    for row, text in details.items():
        add_status(status, detail, row, name, text)
    for column, values in (("status", status), ("detail", detail)):
        rows = rows.set_column(rows.column_names.index(column), column, pa.array(values, pa.string()))
    return rows
