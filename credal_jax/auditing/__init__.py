"""Audits annotations: who voted carefully, and which labels are likely wrong."""
