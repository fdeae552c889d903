//! Commands whose first answer never arrives.

use std::io::{self, Read as _};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use super::keys::CREATE;
use super::shell::Platform;

/// A proxy that hangs up on its first client just as the server begins to answer.
fn lossy_proxy(server_url: &str) -> String {
    let server = server_url.trim_start_matches("http://").to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (number, client) in listener.incoming().enumerate() {
            let (mut client, mut server) = (client.unwrap(), TcpStream::connect(&server).unwrap());
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            if number == 0 {
                server.read_exact(&mut [0]).unwrap();
                client.shutdown(Shutdown::Both).unwrap();
            } else {
                thread::spawn(move || io::copy(&mut server, &mut client));
            }
        }
    });
    url
}

#[test]
fn a_command_is_sent_again_and_takes_effect_once() {
    let it = Platform::example();
    let refusal = it.pult(&[&CREATE[..], &["--url", &lossy_proxy(it.url())]].concat()).exits(1);
    let keys = it.json(&["get", "keys"]);
    assert_eq!(keys.as_array().unwrap().len(), 1);
    refusal.says("its secret was lost").says(&format!("pult key rotate {}", keys[0]["id"].as_str().unwrap()));
}
