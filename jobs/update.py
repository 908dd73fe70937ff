"""`personas update` under spark-submit, with the same arguments."""

from personas.cli import job

if __name__ == "__main__":
    job("update")
