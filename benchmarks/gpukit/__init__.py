"""What h100.py and h100_report.py are made of."""
