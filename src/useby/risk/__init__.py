"""Measured staleness: the change model, the lifetimes that it picks, audits, the simulator and suggestions."""
