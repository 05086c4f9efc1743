"""The built-in keepers, shooters and features. Each is a plain function of a `View`."""
