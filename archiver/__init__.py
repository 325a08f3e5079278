"""Archive HTCondor job history in Elasticsearch or OpenSearch."""
