"""A table as plain JSON values, so that the report can show what the tables' job has built."""

from dataclasses import asdict
from typing import Any

from riskfold.report.table import Cell, Hours, MarkedScore, PValue, Role, SystemName, Table, Total
from riskfold.study.publishing import Tables


def to_json(table: Table) -> dict[str, Any]:
    """Return all of a table but its style, which is the study's."""
    fields = {name: value for name, value in vars(table).items() if name != "style"}
    return fields | {
        "header": list(map(_cell_to_json, table.header)),
        "rows": [list(map(_cell_to_json, row)) for row in table.rows],
    }


def from_json(stored: dict[str, Any], style: Tables) -> Table:
    cells: dict[str, Any] = {
        "header": list(map(_cell_from_json, stored["header"])),
        "rows": [list(map(_cell_from_json, row)) for row in stored["rows"]],
    }
    return Table(**stored | cells, style=style)


def _cell_to_json(cell: Cell) -> Any:
    match cell:
        case MarkedScore():
            return {"score": asdict(cell)}
        case SystemName():
            return {"system": cell, "roles": cell.roles}
        case Total():
            return {"total": cell}
        case PValue():
            return {"p_value": cell}
        case Hours():
            return {"hours": cell}
    return cell


def _cell_from_json(stored: Any) -> Cell:
    match stored:
        case {"score": score}:
            return MarkedScore(**score | {"roles": tuple(map(Role, score["roles"]))})
        case {"system": text, "roles": roles}:
            name = SystemName(text)
            name.roles = tuple(map(Role, roles))
            return name
        case {"total": text}:
            return Total(text)
        case {"p_value": value}:
            return PValue(value)
        case {"hours": value}:
            return Hours(value)
    return stored
