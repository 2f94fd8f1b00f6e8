"""Scans, label maps, geometry, data sets, metrics, surfaces and pictures."""
