//! The HTTP endpoint that Prometheus scrapes: one request to a connection, bounded in size and time.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Server, socket};
use crate::engine::metrics::Reading;

const LONGEST_REQUEST: usize = 8 << 10;
const MOST_CONNECTIONS: usize = 32;
/// For the request to arrive, and again for the response to leave.
const PATIENCE: Duration = Duration::from_secs(5);
/// However hard the endpoint is scraped, it works for one part in this many of the time.
const DUTY_CYCLE: u32 = 10;

struct Endpoint {
    server: Rc<Server>,
    places: Semaphore,
    /// The latest reading, and when the next may be taken.
    latest: Mutex<(Reading, Instant)>,
}

pub fn start(server: &Rc<Server>) -> Result<(), String> {
    let (network, port) =
        server.engine.borrow_mut().with(|cx| (cx.config.network.clone(), cx.config.metrics_port));
    if port == 0 {
        return Ok(());
    }
    let latest = Mutex::new((Reading::default(), Instant::now()));
    let endpoint =
        Rc::new(Endpoint { server: server.clone(), places: Semaphore::new(MOST_CONNECTIONS), latest });
    for listener in socket::bind(&network, port).map_err(|cause| format!("metrics-port: {cause}"))? {
        spawn_local(endpoint.clone().accept(listener));
    }
    Ok(())
}

impl Endpoint {
    async fn accept(self: Rc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Most likely the process is out of file descriptors, which only time can mend.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let endpoint = self.clone();
            spawn_local(async move {
                if let Ok(_place) = endpoint.places.try_acquire()
                    && let Err(error) = endpoint.serve(stream).await
                {
                    tracing::debug!("A request for metrics failed: {error}");
                }
            });
        }
    }

    async fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let (status, body, sends_body) = match timeout(PATIENCE, read_request(&mut stream)).await?? {
            Ok(method) => ("200 OK", self.scrape().await?, method == Method::Get),
            Err(status) => (status, String::new(), false),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
            body.len()
        );
        let respond = async {
            stream.write_all((head + if sends_body { &body } else { "" }).as_bytes()).await?;
            stream.shutdown().await?;
            // Closing with input unread would reset the connection, and might take the response with it.
            tokio::io::copy(&mut stream.take(8 * LONGEST_REQUEST as u64), &mut tokio::io::sink())
                .await
                .map(drop)
        };
        timeout(PATIENCE, respond).await?
    }

    /// The executor only copies its figures. Another thread turns them into text.
    async fn scrape(&self) -> io::Result<String> {
        let mut latest = self.latest.lock().await;
        let (reading, not_before) = &mut *latest;
        sleep_until(*not_before).await;
        let started = Instant::now();
        *reading = self.server.engine.borrow_mut().read_metrics(reading);
        *not_before = started + started.elapsed() * DUTY_CYCLE;
        let reading = reading.clone();
        spawn_blocking(move || reading.into_text()).await.map_err(io::Error::other)
    }
}

#[derive(PartialEq)]
enum Method {
    Get,
    Head,
}

/// How the metrics are asked for or, if they are not, the status to answer with.
async fn read_request(stream: &mut TcpStream) -> io::Result<Result<Method, &'static str>> {
    let (mut buffer, mut filled) = (vec![0; LONGEST_REQUEST], 0);
    loop {
        match stream.read(&mut buffer[filled..]).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let parsed = request.parse(&buffer[..filled]).map(|status| status.is_complete());
        let path = request.path.and_then(|target| target.split('?').next());
        return Ok(match (parsed, request.method) {
            (Ok(false), _) if filled < LONGEST_REQUEST => continue,
            (Ok(false) | Err(httparse::Error::TooManyHeaders), _) => {
                Err("431 Request Header Fields Too Large")
            }
            (Err(_), _) => Err("400 Bad Request"),
            _ if path != Some("/metrics") => Err("404 Not Found"),
            (_, Some("GET")) => Ok(Method::Get),
            (_, Some("HEAD")) => Ok(Method::Head),
            _ => Err("405 Method Not Allowed"),
        });
    }
}
