"""Find valid settings that probably lose notifications, for `somstream check`."""

from collections.abc import Collection, Iterator, Sequence

from somstream.core.errors import format_suggestions
from somstream.core.service_config import SEVERITIES, NotifyConfig
from somstream.water.config.stations import DEFAULT_GROUP
from somstream.water.config.stream import WaterConfig


def iter_config_warnings(
    config: WaterConfig, notifiers: Sequence[NotifyConfig] | None, observed_stations: Collection[str]
) -> Iterator[str]:
    """Yield each warning, starting with its key path in the stream's table.

    `notifiers` are those that serve the stream, or None if the config has none at all. `observed_stations` are the
    stations of the store and of the stations file. Without any, `stations` is the only list to compare with.
    """
    known_stations = {*observed_stations, *config.stations}
    references = [(f"groups.{name}.stations", group.stations) for name, group in config.groups.items()]
    references += [("maintenance", window.stations) for window in config.maintenance]
    for key_path, stations in references if known_stations else ():
        for station in stations:
            if station not in known_stations:
                yield f'{key_path}: unknown station "{station}".{format_suggestions(station, sorted(known_stations))}'
    for station in config.stations if observed_stations else ():
        if station not in observed_stations:
            yield f'stations: unknown station "{station}".{format_suggestions(station, sorted(observed_stations))}'
    if notifiers is not None:
        yield from _iter_routing_warnings(config, notifiers, known_stations)


def _iter_routing_warnings(
    config: WaterConfig, notifiers: Sequence[NotifyConfig], known_stations: Collection[str]
) -> Iterator[str]:
    has_ungrouped_stations = not known_stations or DEFAULT_GROUP in map(config.get_station_group, known_stations)
    for group in config.group_configs:
        if group == DEFAULT_GROUP and config.groups and not has_ungrouped_stations:
            continue
        unrouted = [
            severity
            for severity in reversed(SEVERITIES)
            if not any(notifier.accepts_message(group, severity) for notifier in notifiers)
        ]
        scope = f' of the group "{group}"' if group else " of stations in no group" if config.groups else ""
        if unrouted:
            yield f"notify: nobody receives the {' or '.join(unrouted)} messages{scope}. Add or widen a [[notify]]."
        elif config.group_configs[group].find_variables_by_type("do") and not any(
            notifier.accepts_message(group, "critical") and "hypoxia" in (notifier.rules or ["hypoxia"])
            for notifier in notifiers
        ):
            yield f"notify: nobody receives the critical rule hypoxia{scope}. Add it to the rules of a [[notify]]."
