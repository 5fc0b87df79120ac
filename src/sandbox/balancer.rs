//! Stands in for the Service: passes each connection to a replica that is ready.

use std::net::Ipv4Addr;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// `backends` gives the ports that are ready now.
pub async fn run(listener: TcpListener, backends: impl Fn() -> Vec<u16>) {
    let mut connections = JoinSet::new();
    for turn in 0usize.. {
        let Ok((mut client, _)) = listener.accept().await else { continue };
        while connections.try_join_next().is_some() {}
        let mut ports = backends();
        let first = turn % ports.len().max(1);
        ports.rotate_left(first);
        connections.spawn(async move {
            for port in ports {
                if let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
                    let _ = (client.set_nodelay(true), server.set_nodelay(true));
                    let _ = tokio::io::copy_bidirectional_with_sizes(
                        &mut client,
                        &mut server,
                        64 << 10,
                        64 << 10,
                    )
                    .await;
                    return;
                }
            }
        });
    }
}
