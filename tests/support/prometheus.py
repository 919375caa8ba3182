"""A real Prometheus on loopback, and a small exporter for it to scrape."""

import ssl
import subprocess
import threading
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import yaml

from tests.support.api import wait_for
from tests.support.processes import Process, free_port

USER, PASSWORD = "scheduler", "open-sesame"
_BCRYPT_OF_PASSWORD = "$2b$04$policyschedtestsaltxxuc0KT2XYT1WO5.tlGtmIhH0.UpqAU/Sy"


class Prometheus(Process):
    """`targets` maps a job to one HOST:PORT or a list. `secure` asks for TLS and basic auth."""

    def __init__(self, binaries, folder, targets, *, rule_files=(), secure=False):
        listen = f"127.0.0.1:{free_port()}"
        self.address = f"{'https' if secure else 'http'}://{listen}"
        self.ca_file = folder / "tls.crt" if secure else None
        targets = {job: [e] if isinstance(e, str) else e for job, e in targets.items()}
        self._target_count = sum(map(len, targets.values()))
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(path) for path in rule_files],
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": addresses}]}
                for job, addresses in targets.items()
            ],
        }
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        command = [
            binaries / "prometheus",
            f"--config.file={folder / 'prometheus.yaml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={listen}",
            "--scrape.discovery-reload-interval=100ms",  # or the first scrape takes 5 s
            *([f"--web.config.file={self._secure(folder)}"] if secure else []),
        ]
        super().__init__(command, folder / "prometheus.log", env={})

    def query(self, text):
        """Each series of an instant query, as its labels and its value."""
        passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
        passwords.add_password(None, self.address, USER, PASSWORD, is_authenticated=True)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.ca_file)),
            urllib.request.HTTPBasicAuthHandler(passwords),
        )
        url = f"{self.address}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
        with opener.open(url, timeout=30) as reply:
            result = msgspec.json.decode(reply.read())["data"]["result"]
        return [(each["metric"], float(each["value"][1])) for each in result]

    def wait_until_scraping(self):
        def is_scraping():
            self.check_running()
            try:
                return len(self.query("up == 1")) == self._target_count
            except OSError:  # it is not listening, or not ready
                return False

        wait_for(is_scraping, lambda: f"a scrape of each target:\n{self.log[-4000:]}", timeout=60)

    def _secure(self, folder):
        key, path = folder / "tls.key", folder / "web.yaml"
        command = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=prometheus", "-newkey", "ec"]
        command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "subjectAltName=IP:127.0.0.1"]
        command += ["-keyout", key, "-out", self.ca_file]
        subprocess.run(command, check=True, capture_output=True)
        web = {
            "tls_server_config": {"cert_file": str(self.ca_file), "key_file": str(key)},
            "basic_auth_users": {USER: _BCRYPT_OF_PASSWORD},
        }
        path.write_text(yaml.safe_dump(web))
        return path


class Exporter(ThreadingHTTPServer):
    """Serves `text` as its metrics, for as long as it is entered."""

    def __init__(self, text=""):
        super().__init__(("127.0.0.1", 0), _Scrape)
        self.text = text
        self.address = f"127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Scrape(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(self.server.text.encode())

    def log_message(self, *_):
        pass
