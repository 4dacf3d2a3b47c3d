#!/bin/sh
# Writes the password file from the environment, hashed, then starts Mosquitto.
set -euf
passwords=/mosquitto/data/passwords
umask 077
# shellcheck disable=SC2086
printf '%s\n' "somstream:$DAEMON_PASSWORD" "operator:$OPERATOR_PASSWORD" "viewer:$VIEWER_PASSWORD" $BUOY_LOGINS >"$passwords"
mosquitto_passwd -U "$passwords"
chown -R mosquitto:mosquitto /mosquitto/data
exec mosquitto -c /mosquitto/config/mosquitto.conf
