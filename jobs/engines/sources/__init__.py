"""Where cards' readings come from, whoever schedules them: ssh, exporters and Prometheus."""
