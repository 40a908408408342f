-- Creates a PostgreSQL role and database for tuner, which makes its own tables on first use.
--
--     psql -U postgres -f storage/setup.sql
--     psql -U postgres -c '\password tuner_user'

CREATE ROLE tuner_user LOGIN;
CREATE DATABASE tuner OWNER tuner_user ENCODING 'UTF8' TEMPLATE template0;
REVOKE ALL ON DATABASE tuner FROM PUBLIC;
