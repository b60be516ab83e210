services:
  bdpl:
    build: .
    # Loopback alone, since there is no TLS yet.
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["data:/var/lib/bdpl"]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s

volumes:
  data:
