"""Describe what the stages may ask of Spark, in terms that need no JVM."""
