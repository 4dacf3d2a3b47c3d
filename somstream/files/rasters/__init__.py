"""Raster formats: GeoTIFF, ESRI ASCII and PNG, and water masks."""
