"""Optional parts that use the router. Each owns its models, queries, routes and tools."""
