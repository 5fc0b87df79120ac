//! Loopback ports that no other program can take before their server starts, or while it restarts.

use std::io;
use std::net::Ipv4Addr;

use parking_lot::Mutex;
use tokio::net::TcpSocket;

/// Keeps its ports until it is dropped.
///
/// Each port has a socket that is bound and never listens. Linux then gives the port to nobody who
/// asks for a free one, but lets a server that sets `SO_REUSEADDR` listen on it, as all of ours do.
#[derive(Default)]
pub struct PortPool(Mutex<Vec<TcpSocket>>);

impl PortPool {
    pub fn take(&self) -> io::Result<u16> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let port = socket.local_addr()?.port();
        self.0.lock().push(socket);
        Ok(port)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn pools_that_do_not_know_of_each_other_never_give_the_same_port() {
        let pools = [PortPool::default(), PortPool::default()];
        let ports: BTreeSet<_> = (0..400).map(|index| pools[index % 2].take().unwrap()).collect();
        assert_eq!(ports.len(), 400);
    }

    #[test]
    fn a_server_can_stop_and_start_again_on_its_port() {
        let pool = PortPool::default();
        let address = (Ipv4Addr::LOCALHOST, pool.take().unwrap());
        for _ in 0..2 {
            let _server = TcpListener::bind(address).unwrap();
            assert!(TcpStream::connect(address).is_ok());
        }
    }
}
