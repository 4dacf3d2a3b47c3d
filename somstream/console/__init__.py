"""The Qt console: the view model without Qt in `model`, reusable Qt parts in `widgets`, and the docks in `panels`."""
