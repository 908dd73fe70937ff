"""Per-row algorithm selection on Spark. The public interface is the `personas` command."""

__version__ = "0.1.0"
