"""Write rasters the ways that they are published, and a model with one neuron for each of three classes."""

import netCDF4
import numpy as np
import rasterio

from somstream import SOM
from somstream.files.models import ModelFile, save_model

# Chlorophyll in ug/L and total nitrogen in mg/L.
CLASS_CENTERS = np.array([[2.0, 0.2], [12, 0.6], [30, 1.5]])
TRUE_CLASSES = np.random.default_rng(0).integers(0, 3, (6, 8))
CHL, TN = CLASS_CENTERS[TRUE_CLASSES].transpose(2, 0, 1)
LATITUDES = 27.5 - np.arange(6)
LONGITUDES = -87.5 + np.arange(8)


def write_model(path="model.som"):
    som = SOM((1, 3), preparation="standardise", init=CLASS_CENTERS, sigma=0.01, epochs=1).fit(CLASS_CENTERS)
    extra = {"max_training_distance": 0.5}
    save_model(path, ModelFile(som, ["chl", "tn"], ["ug/L", "mg/L"], ["low", "mid", "very high"], [0, 1, 2], extra))


def write_geotiff(path, *bands, names=None, units=None, scale=1, **profile):
    height, width = bands[0].shape
    defaults = {"dtype": "float32", "crs": "EPSG:32617", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 3e6)}
    with rasterio.open(path, "w", "GTiff", width, height, len(bands), **defaults | profile) as dataset:
        dataset.write(np.array(bands).astype(dataset.dtypes[0]))
        dataset.descriptions = names or [""] * len(bands)
        dataset.units = units or [""] * len(bands)
        dataset.scales = [scale] * len(bands)


def write_netcdf(path, coordinates, variables, **variable_attributes):
    """`coordinates` maps each dimension of the variables, in order, to its values."""
    with netCDF4.Dataset(path, "w") as dataset:
        for name, values in coordinates.items():
            dataset.createDimension(name, len(values))
            dataset.createVariable(name, "f4", (name,))[:] = values
        if "time" in coordinates:
            dataset["time"].units = "days since 2021-01-01"
        for name, values in variables.items():
            variable = dataset.createVariable(name, "f4", tuple(coordinates), fill_value=-32767)
            variable[:] = values
            variable.setncatts(variable_attributes)


def read_bands(path="classes.tif"):
    with rasterio.open(path) as dataset:
        return dataset.read()
