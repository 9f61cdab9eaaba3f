"""Devices, precision and the processes of a distributed job."""
