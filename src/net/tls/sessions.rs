//! The TLS sessions that clients may resume, which every network thread shares.

use std::time::{Duration, Instant};

use dashmap::DashMap;
use tokio_rustls::rustls::server::StoresServerSessions;

use crate::config::network::Network;

pub struct Cache {
    sessions: DashMap<Vec<u8>, (Instant, Vec<u8>)>,
    capacity: usize,
    lifetime: Duration,
}

impl Cache {
    pub fn new(config: &Network) -> Self {
        let capacity = Some(config.tls_session_cache_size).filter(|&size| size > 0).unwrap_or(1 << 20);
        Self {
            sessions: DashMap::new(),
            capacity,
            lifetime: Duration::from_secs(config.tls_session_cache_timeout),
        }
    }

    fn if_fresh(&self, (stored, session): (Instant, Vec<u8>)) -> Option<Vec<u8>> {
        (stored.elapsed() < self.lifetime).then_some(session)
    }
}

/// The sessions are secrets.
impl std::fmt::Debug for Cache {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Cache").finish_non_exhaustive()
    }
}

impl StoresServerSessions for Cache {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        if self.sessions.len() >= self.capacity {
            // The older half goes at once, so that the cost of the pass is spread over many handshakes.
            let mut times: Vec<_> = self.sessions.iter().map(|entry| entry.0).collect();
            times.sort_unstable();
            let median = times.get(times.len() / 2).copied();
            self.sessions.retain(|_, (stored, _)| Some(*stored) > median);
        }
        self.sessions.insert(id, (Instant::now(), session));
        true
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.if_fresh(self.sessions.get(id)?.clone())
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.if_fresh(self.sessions.remove(id)?.1)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_keeps_to_its_size_and_lifetime() {
        let cache = Cache::new(&Network { tls_session_cache_size: 10, ..Network::default() });
        (0..100).for_each(|id| assert!(cache.put(vec![id], vec![id]) && cache.sessions.len() <= 10));
        assert_eq!((cache.get(&[0]), cache.take(&[99]), cache.get(&[99])), (None, Some(vec![99]), None));
        let cache = Cache::new(&Network { tls_session_cache_timeout: 0, ..Network::default() });
        assert!(cache.put(vec![1], vec![1]) && cache.get(&[1]).is_none());
    }
}
