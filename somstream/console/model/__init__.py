"""The console's view model: data sources, selection state, colors and geometry. Nothing here imports Qt."""
