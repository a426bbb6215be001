//! Loopback ports for programs that must be told their port before they bind it.

use std::net::{Ipv4Addr, TcpStream, UdpSocket};

use anyhow::{Context, Result};

/// A free TCP port that nothing else will pick while this value lives.
///
/// It lies below the range that the kernel hands out. Holding the UDP port of the same number tells every
/// other harness on the machine that it is taken, even while the program that uses it restarts.
pub struct Port {
    /// Its number.
    pub number: u16,
    _claim: UdpSocket,
}

impl Port {
    /// Picks one.
    pub fn reserve() -> Result<Self> {
        (0..1000).find_map(|_| Self::claim(fastrand::u16(20_000..30_000))).context("no loopback port is free")
    }

    fn claim(number: u16) -> Option<Self> {
        let address = (Ipv4Addr::LOCALHOST, number);
        let claim = UdpSocket::bind(address).ok()?;
        // A listener opened to probe the port could linger in a child that another thread is just forking.
        TcpStream::connect(address).is_err().then_some(Self { number, _claim: claim })
    }
}
