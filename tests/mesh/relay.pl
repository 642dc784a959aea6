#!/usr/bin/perl
# An agent in core Perl. It shouts its input, asks a peer about that through its launcher, and answers with both.
# Usage: perl relay.pl PORT OUTBOUND_URL PEER
use strict;
use warnings;
use HTTP::Tiny;
use IO::Socket::INET;
use JSON::PP;

my ($port, $outbound, $peer) = @ARGV;
my $json   = JSON::PP->new->utf8->allow_nonref;
my $http   = HTTP::Tiny->new(http_proxy => undef, proxy => undef);
my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port", Listen => 16, ReuseAddr => 1) or die "listen: $!";
STDOUT->printflush("listening\n");

while (my $client = $server->accept) {
    my %headers;
    while (my $line = <$client>) {
        last if $line eq "\r\n";
        $headers{ lc $1 } = $2 if $line =~ /^([\w-]+): (.*)\r$/;
    }
    read $client, my $body, $headers{'content-length'};
    my $shout = uc $json->decode($body)->{input};

    my %passed_on = map { $_ => $headers{$_} } qw(authorization traceparent);
    my $hop = $http->post("$outbound/a2a/$peer", { headers => \%passed_on, content => $json->encode($shout) });

    my $reply = $json->encode({ output => { perl => $shout, peer => $json->decode($hop->{content}) } });
    print $client "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: ", length $reply, "\r\n\r\n", $reply;
    close $client;
}
