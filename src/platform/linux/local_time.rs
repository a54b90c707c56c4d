//! Formats and reads times in a given zone and locale.

use std::ffi::{CString, OsStr};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, mem, ptr};

use nix::libc;

unsafe extern "C" {
    fn tzset();
}

/// As `ps -o lstart` prints it. `zone` is a value of `TZ`, and `None` the system's zone.
///
/// Gives `None` for a locale that is not installed.
pub fn format(seconds: u64, zone: Option<&str>, locale: &str) -> Option<String> {
    let time = calendar_time(seconds.try_into().ok()?, zone)?;
    let name = CString::new(locale).ok()?;
    let mut text = [0_u8; 256];
    // SAFETY: both strings end in NUL, the buffer's length is passed with it, and the locale is checked before its
    // one use and freed after it.
    let length = unsafe {
        let locale = libc::newlocale(libc::LC_TIME_MASK, name.as_ptr(), ptr::null_mut());
        if locale.is_null() {
            return None;
        }
        let pattern = c"%a %b %e %H:%M:%S %Y";
        let length = libc::strftime_l(text.as_mut_ptr().cast(), text.len(), pattern.as_ptr(), &time, locale);
        libc::freelocale(locale);
        length
    };
    Some(String::from_utf8_lossy(&text[..length]).trim().to_owned())
}

/// `14:03:27`, in this process's own zone.
pub fn time_of_day(time: SystemTime) -> Option<String> {
    let seconds = time.duration_since(UNIX_EPOCH).ok()?.as_secs();
    let zone = env::var("TZ").ok();
    let time = calendar_time(seconds as i64, zone.as_deref())?;
    Some(format!("{:02}:{:02}:{:02}", time.tm_hour, time.tm_min, time.tm_sec))
}

/// When the clocks of `zone` show what those of UTC show at `reading`.
pub fn time_of_clock_reading(reading: SystemTime, zone: Option<&str>) -> Option<SystemTime> {
    let seconds = i64::try_from(reading.duration_since(UNIX_EPOCH).ok()?.as_secs()).ok()?;
    let offset_at = |seconds| calendar_time(seconds, zone).map(|time| time.tm_gmtoff);
    // The first offset is of a time some hours off, and summer time may start or end in between.
    let estimate = seconds - offset_at(seconds)?;
    let time = seconds - offset_at(estimate)?;
    Some(UNIX_EPOCH + Duration::from_secs(time.try_into().ok()?))
}

/// The C library takes a zone only from the environment, so `TZ` is changed for the length of the call.
fn calendar_time(seconds: i64, zone: Option<&str>) -> Option<libc::tm> {
    static ZONE_IN_USE: Mutex<()> = Mutex::new(());
    if zone.is_some_and(|zone| zone.contains('\0')) {
        return None;
    }
    let _guard = ZONE_IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    let own_zone = env::var_os("TZ");
    // SAFETY: the program has one thread. In tests, other threads reach the environment through std, which locks it,
    // or through this module. All zeros are a valid `tm`, and both pointers outlive the call.
    unsafe {
        let set_zone = |zone: Option<&OsStr>| match zone {
            Some(zone) => env::set_var("TZ", zone),
            None => env::remove_var("TZ"),
        };
        set_zone(zone.map(OsStr::new));
        tzset();
        let mut time = mem::zeroed();
        let is_converted = !libc::localtime_r(&seconds, &mut time).is_null();
        set_zone(own_zone.as_deref());
        if is_converted { Some(time) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_zone() {
        let check = |zone, locale, expected| assert_eq!(format(1767323045, Some(zone), locale).as_deref(), expected);
        check("UTC0", "C", Some("Fri Jan  2 03:04:05 2026"));
        check("NPT-5:45", "C", Some("Fri Jan  2 08:49:05 2026"));
        check("PST8", "C", Some("Thu Jan  1 19:04:05 2026"));
        check("a\0b", "C", None);
        check("UTC0", "a\0b", None);
    }
}
