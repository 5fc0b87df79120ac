//! Stands in for the Service: passes each connection to a replica that is ready.

use std::net::Ipv4Addr;

use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const BUFFER_BYTES: usize = 64 << 10;

/// `backends` gives the ports that are ready now.
pub async fn run(listener: TcpListener, backends: impl Fn() -> Vec<u16>) {
    let mut connections = JoinSet::new();
    for turn in 0usize.. {
        let Ok((client, _)) = listener.accept().await else { continue };
        while connections.try_join_next().is_some() {}
        let mut ports = backends();
        let first = turn % ports.len().max(1);
        ports.rotate_left(first);
        connections.spawn(forward(client, ports));
    }
}

/// Connects the client to the first of the ports that answers, and copies until both sides have closed.
async fn forward(mut client: TcpStream, ports: Vec<u16>) {
    for port in ports {
        let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await else { continue };
        let _ = client.set_nodelay(true);
        let _ = server.set_nodelay(true);
        let _ = copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await;
        return;
    }
}
