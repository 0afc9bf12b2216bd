"""nginx as a remote store: index pages, ranges and WebDAV uploads."""

import os
import shutil
from pathlib import Path

from tests.remotes.daemon import Daemon, free_port

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")

CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log access.log; sendfile on; client_max_body_size 0;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{
        listen 127.0.0.1:{port}; root "{root}"; autoindex on;
        dav_methods PUT DELETE; create_full_put_path on;
        {extra}
    }}
}}
"""


class Nginx(Daemon):
    def __init__(self, root: Path, home: Path, extra: str = "") -> None:
        if not NGINX:
            raise RuntimeError("nginx is not installed")
        port = free_port()
        super().__init__([NGINX, "-p", home, "-c", "nginx.conf", "-e", "stderr"], port, home)
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        (home / "nginx.conf").write_text(CONFIG.format(port=port, root=root, extra=extra))
