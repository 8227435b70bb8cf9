"""The node: runs beside a site's data and does the work that the aggregator sends."""
