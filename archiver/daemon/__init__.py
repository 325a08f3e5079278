"""The daemon: what runs when, in which worker, and how it reports to systemd and Prometheus."""
