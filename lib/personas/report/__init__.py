"""Provide the figures and the page of `report.html`."""
