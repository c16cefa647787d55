"""Prefect flows, pools and artifacts."""
