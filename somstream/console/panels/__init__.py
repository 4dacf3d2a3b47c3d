"""The console's dock panels. To add one, subclass `widgets.panel.Panel` and list it in `default_layout`."""
