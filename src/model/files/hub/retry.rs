//! When a failed request is made again, and after how long. The caller supplies the clock and the sleep.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

use super::failure::Failure;

/// In a row, with no new bytes.
const MOST_RETRIES: u32 = 4;
/// It doubles with each retry.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// `RateLimit` gives whole seconds, so its window may end up to this much later than it says.
const ROUNDING: Duration = Duration::from_secs(1);
/// The Hub's rate limits have windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300).saturating_add(ROUNDING);

/// Tries until it works, or has failed too often in a row. `attempt` sets its argument to the bytes that it has so far.
pub fn with_retries<T>(
    mut sleep: impl FnMut(Duration) -> Result<(), Failure>,
    mut attempt: impl FnMut(&mut u64) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut retries = 0;
    let mut furthest = 0;
    loop {
        let mut reached = 0;
        let failure = match attempt(&mut reached) {
            Err(failure) if failure.is_transient() => failure,
            outcome => return outcome,
        };
        // A server that has just sent new bytes is up, and needs no back-off.
        if reached > furthest {
            furthest = reached;
            retries = 0;
            continue;
        }
        let wait = match failure {
            Failure::Status { wait: Some(asked), .. } => asked,
            _ => FIRST_WAIT * (1 << retries),
        };
        if retries == MOST_RETRIES || wait > LONGEST_WAIT {
            return Err(failure);
        }
        log::info!("trying the Hub again in {wait:?}");
        sleep(wait)?;
        retries += 1;
    }
}

/// How long a response asks us to wait.
pub fn asked_wait(status: StatusCode, headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    // The Hub sends `RateLimit` with other statuses too, where it is not the cause.
    let limit = until_quotas_return(headers).filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
    limit.or_else(|| retry_after(headers, now))
}

/// `RateLimit` lists quotas such as `"api";r=0;t=55`, where `r` requests remain for the next `t` seconds.
fn until_quotas_return(headers: &HeaderMap) -> Option<Duration> {
    let number = |quota: &str, key: &str| quota.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse().ok());
    let lines = headers.get_all("ratelimit").iter().filter_map(|line| line.to_str().ok());
    let spent = lines.flat_map(|line| line.split(',')).filter(|quota| number(quota, "r=") == Some(0));
    let seconds = spent.filter_map(|quota| number(quota, "t=")).max()?;
    Some(Duration::from_secs(seconds).saturating_add(ROUNDING))
}

/// `Retry-After` is a number of seconds or a date.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    const BACK_OFF: [u128; 4] = [250, 500, 1000, 2000];

    /// The milliseconds slept before a request that always fails is given up.
    fn waits(mut fail: impl FnMut(&mut u64) -> Failure) -> Vec<u128> {
        let mut waits = Vec::new();
        let sleep = |time: Duration| {
            waits.push(time.as_millis());
            Ok(())
        };
        assert!(with_retries::<()>(sleep, |reached| Err(fail(reached))).is_err());
        waits
    }

    fn waits_after(status: u16, headers: &[(&str, &str)]) -> Vec<u128> {
        let status = StatusCode::from_u16(status).unwrap();
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        waits(|_| Failure::Status { status, wait: asked_wait(status, &headers, SystemTime::UNIX_EPOCH) })
    }

    #[test]
    fn only_statuses_that_may_pass_are_tried_again() {
        for status in [408, 429, 500, 503] {
            assert_eq!(waits_after(status, &[]), BACK_OFF, "{status}");
        }
        for status in [400, 403, 416] {
            assert!(waits_after(status, &[]).is_empty(), "{status}");
        }
    }

    #[test]
    fn a_rate_limit_is_waited_out() {
        let after = |status, limit| waits_after(status, &[("ratelimit", limit)]);
        assert_eq!(after(429, r#""api";r=0;t=55"#), [56_000; 4]);
        assert_eq!(after(429, r#""resolvers"; t=300; r=0"#), [301_000; 4]);
        assert_eq!(after(429, r#""day";r=9;t=8000, "api";r=0;t=7"#), [8000; 4]);
        assert_eq!(after(429, r#""api";r=3;t=55"#), BACK_OFF);
        assert_eq!(after(429, "r=0;t=soon"), BACK_OFF);
        assert_eq!(after(503, r#""api";r=0;t=55"#), BACK_OFF);
        assert!(after(429, r#""api";r=0;t=18446744073709551615"#).is_empty());
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let after = |value| waits_after(503, &[("retry-after", value)]);
        assert_eq!(after("3"), [3000; 4]);
        assert_eq!(after("Thu, 01 Jan 1970 00:01:00 GMT"), [60_000; 4]);
        assert!(after("9000").is_empty());
    }

    #[test]
    fn new_bytes_start_the_count_again() {
        let mut lengths = [10, 10, 10, 20].into_iter();
        let waits = waits(|reached| {
            *reached = lengths.next().unwrap_or(20);
            Failure::Cut(io::ErrorKind::UnexpectedEof.into())
        });
        assert_eq!(waits, [250, 500, 250, 500, 1000, 2000]);
    }

    #[test]
    fn a_refused_connection_is_tried_again() {
        // The near end of a connection holds a port on which nothing listens.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near_end = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let url = format!("http://{}", near_end.local_addr().unwrap());
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        assert_eq!(waits(|_| client.get(&url).send().unwrap_err().into()), BACK_OFF);
    }
}
