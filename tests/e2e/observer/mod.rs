mod builds;
mod files;
mod fixture;
mod processes;
mod sockets;
