"""The text formats of ClassAds: splitting a stream into ads, and parsing each ad."""
