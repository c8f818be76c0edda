#!/bin/sh
# Makes what the Secrets slotwise-tls and slotwise-tokens hold: a private authority, a certificate, and tokens.
set -eu
if [ $# -lt 2 ]; then
    echo "usage: $0 NEW_FOLDER DNS_NAME..." >&2
    exit 2
fi
umask 077
# This fails if the folder is there, so keys that are in use are never overwritten.
mkdir -- "$1"
cd -- "$1"
shift
mkdir tls tokens
echo '*' >.gitignore
names=$(printf 'DNS:%s,' "$@")

certify() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@"
}
certify -days 3650 -subj /CN=slotwise-authority -keyout ca.key -out tls/ca.crt
certify -days 365 -subj /CN=slotwise -keyout tls/tls.key -out tls/tls.crt -CA tls/ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=${names%,}"

printf '[tokens]\nran = "%s"\n' "$(openssl rand -hex 16)" >tokens/tokens.toml
openssl rand -hex 16 >tokens/admin-token
openssl rand -hex 16 >tokens/learner-token
