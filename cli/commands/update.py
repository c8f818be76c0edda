"""`slotwise update`."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from slotwise.cli import options


def command(
    changes: Annotated[
        list[str] | None,
        Argument(metavar="[NAME.]KEY=VALUE...", help="Such as video.deadline_slots=20. Values are JSON; null unsets."),
    ] = None,
    add: Annotated[list[str] | None, Option(metavar="NAME", help="Add a slice or service, at the end.")] = None,
    remove: Annotated[list[str] | None, Option(metavar="NAME", help="Remove a slice or service.")] = None,
    config: options.Config = None,
    connect: options.Connect = None,
    cell: options.Cell = None,
    tls_ca: options.TlsCa = None,
    insecure: options.Insecure = None,
) -> None:
    """Change a running cell's slices or services, or their QoS."""
    from slotwise.cli.control import chosen_cell, reach
    from slotwise.controller.errors import InputError, validated
    from slotwise.controller.transport.wire import CODECS, read_spec, write_spec
    from slotwise.proto.v1.admin_pb2 import UpdateCellRequest

    if not (changes or add or remove):
        raise InputError("give a change, such as video.weight=3, or --add or --remove")
    with reach(config, connect, tls_ca, insecure) as service:
        spec = read_spec(chosen_cell(service, cell).cell)
        codec, described = CODECS[spec.problem], spec.model_dump()
        units = [*described[codec.units], *({"name": name} for name in add or ())]

        def unit(name: str) -> Any:
            for each in units:
                if each["name"] == name:
                    return each
            raise InputError(f"no {codec.unit} is named {name!r}; there are: {', '.join(spec.unit_names)}")

        for name in remove or ():
            units.remove(unit(name))
        described[codec.units] = units
        for change in changes or ():
            path, equals, value = change.rpartition("=")
            if not equals:
                raise InputError(f"{change!r} is not KEY=VALUE")
            name, dot, key = path.rpartition(".")
            (unit(name) if dot else described)[key.strip()] = _parsed(value)
        changed = validated(codec.spec, described, spec.cell_id)
        if changed.cell_id != spec.cell_id:
            raise InputError("cell_id: a cell can't be renamed; choose the cell to change with --cell")
        service.call(service.admin.UpdateCell, UpdateCellRequest(cell=write_spec(changed)))
    print(f"{spec.cell_id} is changed")
    if (names := changed.unit_names) != spec.unit_names:
        print(f"From now on its reports need a value for each of: {', '.join(names)}")


def _parsed(value: str) -> Any:
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value
