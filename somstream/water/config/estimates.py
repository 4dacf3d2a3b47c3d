"""The `estimates` section of a water stream."""

from typing import Annotated

from pydantic import Field

from somstream.core.config_base import ConfigSection


class EstimatesConfig(ConfigSection):
    enabled: bool = True
    """`false` turns off estimates, the hypoxia forecast and `sensor_fault`, and removes their columns."""
    max_series: Annotated[int, Field(ge=1, le=2000)] = 500
    """Further series get no models. Those of one series take about 30 kB for each variable."""
