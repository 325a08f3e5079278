"""Works out what Kibana or OpenSearch Dashboards would show of saved objects, by sending their searches to a server.

It follows the rules in the two products' source, and imports nothing from the archiver. It cannot show that they draw.
"""
