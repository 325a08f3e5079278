"""The saved objects for Kibana and OpenSearch Dashboards, and their import."""
