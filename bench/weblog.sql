-- Makes up a month of total() hits, in the order of time. This is DuckDB's SQL. Every value is a hash of the hit's
-- number, or of its session, visitor or page, and of a seed, so the rows are the same each time.

CREATE MACRO draw(id, seed) AS hash(xor(hash(id), hash(seed + 1000)));
CREATE MACRO below(id, seed, n) AS (draw(id, seed) % n::UBIGINT)::BIGINT;
CREATE MACRO chance(id, seed, percent) AS below(id, seed, 100) < percent;
-- From 1 to n, by Zipf's law.
CREATE MACRO skewed(id, seed, n) AS floor(pow(n + 1, below(id, seed, 1000000007) / 1000000007))::BIGINT;
CREATE MACRO one_of(id, seed, choices) AS choices[skewed(id, seed, len(choices))];

-- Of 30,000 words a few are common, and one in twenty has letters outside ASCII.
SET VARIABLE syllables = string_split('ba be bo ca chi co da del do fa fin ga gro ha in ka la len li lo ma mer mi mo '
    || 'na nor o pa per pi qua ra ren ri ro sa sel sto ta ter ti tra u va ven wa xi yo za zu', ' ');
CREATE MACRO syllable(id, seed) AS getvariable('syllables')[1 + below(id, seed, 50)];
SET VARIABLE words = (
    SELECT list(CASE n WHEN 40 THEN 'garden' WHEN 300 THEN 'lantern' WHEN 2500 THEN 'kayak' ELSE concat(
        syllable(n, 1), syllable(n, 2), if(chance(n, 3, 70), syllable(n, 4), ''),
        if(chance(n, 5, 30), syllable(n, 6), ''),
        if(chance(n, 7, 5), one_of(n, 8, ['é', 'ße', 'ño', 'ция', '東京']), '')) END ORDER BY n)
    FROM range(1, 30001) numbers(n));
CREATE MACRO word(id, seed) AS getvariable('words')[skewed(id, seed, 30000)];
CREATE MACRO capital(text) AS upper(text[1]) || text[2:];
CREATE MACRO host(site) AS concat(if(chance(site, 10, 60), 'www.', ''), syllable(site, 11), syllable(site, 12),
    syllable(site, 13), one_of(site, 14, ['.example', '.test', '.example.com', '.example.org', '.example.net']));
CREATE MACRO site_of(page) AS skewed(page, 15, 5000);
CREATE MACRO section(page) AS
    one_of(page, 16, ['products', 'news', 'blog', 'forum', 'video', 'help', 'jobs', 'checkout']);
CREATE MACRO address(page) AS concat('https://', host(site_of(page)), '/', section(page), '/', word(page, 20), '-',
    word(page, 21), if(chance(page, 22, 60), concat('-', word(page, 23), '-', word(page, 24)), ''), '/', page,
    one_of(page, 25, ['', '.html', '/', '.php', '.pdf']));

CREATE VIEW hits AS
WITH
    -- About six hits to a session, among those of 2,000 others.
    sessions AS (SELECT i, i // 6 + below(i, 30, 2000) AS session FROM range(total()) numbers(i)),
    draws AS (
        SELECT i, session,
            if(chance(session, 31, 25), skewed(session, 32, total() // 4), 1 + below(session, 33, total() // 4))
                AS visitor,
            if(chance(i, 34, 80), skewed(i, 35, total() // 2), 1 + below(i, 36, total() // 2)) AS page,
            below(i, 37, 100) AS origin,
            skewed(i, 38, total()) AS phrase,
            skewed(visitor, 39, 4000) AS agent,
            skewed(visitor, 40, 20000) AS town,
            chance(session, 41, 12) AS has_campaign,
            TIMESTAMP '2031-03-01' + to_seconds(i * 31 * 86400 // total()) AS hit_at
        FROM sessions)
SELECT
    (draw(i, 50) >> 1)::BIGINT AS hit_id,
    hit_at,
    hit_at::DATE AS hit_date,
    site_of(page)::INTEGER AS site_id,
    (draw(visitor, 51) >> 1)::BIGINT AS visitor_id,
    md5(session::VARCHAR) AS session_id,
    if(chance(visitor, 52, 20), concat(word(visitor, 53), '.', visitor, '@', host(skewed(visitor, 54, 300))), NULL)
        AS account,
    concat_ws('.', 1 + below(town, 55, 222), below(town, 56, 256), below(visitor, 57, 256),
        below(if(chance(session, 58, 70), visitor, session), 59, 256)) AS client_ip,
    one_of(town, 60, string_split('US IN DE BR GB FR JP CA ES IT MX AU NL PL TR ID KR SE AR CH ZA NG EG VN TH PT '
        || 'NO DK FI IE NZ CL CO PE GR CZ RO HU AT BE', ' ')) AS country,
    capital(getvariable('words')[5000 + town % 900]) AS region_name,
    capital(getvariable('words')[6000 + town]) AS city,
    one_of(town, 60, ['en-US', 'en-IN', 'de-DE', 'pt-BR', 'en-GB', 'fr-FR', 'ja-JP', 'es-ES', 'it-IT', 'nl-NL'])
        AS locale,
    one_of(i, 61, ['GET', 'GET', 'GET', 'GET', 'POST', 'HEAD', 'PUT']) AS method,
    host(site_of(page)) AS host,
    concat(address(page), CASE
        WHEN has_campaign THEN concat('?utm_campaign=', word(session, 62), '&click=', hex(draw(session, 63)))
        WHEN chance(i, 64, 10) THEN concat('?page=', skewed(i, 65, 200),
            '&sort=', one_of(i, 66, ['new', 'price', 'top']))
    END) AS url,
    concat_ws(' ', capital(word(page, 20)), word(page, 21), word(page, 23),
        if(chance(page, 67, 70), word(page, 24), NULL),
        if(chance(page, 68, 40), concat(word(page, 69), ' ', word(page, 70)), NULL),
        '|', capital(section(page))) AS title,
    if(origin < 15, concat_ws(' ', word(phrase, 71), word(phrase, 72),
        if(chance(phrase, 73, 60), word(phrase, 74), NULL), if(chance(phrase, 75, 25), word(phrase, 76), NULL)), '')
        AS search_phrase,
    if(origin < 15, one_of(session, 77, ['finder', 'seeker', 'lookout', 'compass', 'scout']), NULL) AS search_engine,
    CASE
        WHEN origin < 15 THEN concat('https://', search_engine, '.example/search?q=', replace(search_phrase, ' ', '+'))
        WHEN origin < 75 THEN address(skewed(i, 78, total() // 2))
    END AS referrer,
    CASE WHEN origin < 15 THEN 'search' WHEN origin < 75 THEN 'link' ELSE 'direct' END AS channel,
    if(has_campaign, word(session, 62), NULL) AS campaign,
    if(has_campaign, one_of(session, 79, ['email', 'banner', 'social', 'partner', 'print']), NULL) AS medium,
    one_of(agent, 80, ['Chrome', 'Safari', 'Firefox', 'Edge', 'Opera', 'Crawlerbot']) AS browser,
    (140 - skewed(agent, 81, 60))::SMALLINT AS browser_version,
    one_of(agent, 82, ['Android', 'Windows NT', 'iPhone OS', 'Mac OS X', 'Linux']) AS os,
    os IN ('Android', 'iPhone OS') AS is_mobile,
    if(is_mobile, concat(capital(word(agent, 83)), ' ', skewed(agent, 84, 20)), '') AS device_model,
    concat('Mozilla/5.0 (', os, ' ', 8 + below(agent, 85, 10), '; ', if(is_mobile, device_model, 'x64'),
        ') AppleWebKit/537.36 (KHTML, like Gecko) ', browser, '/', browser_version, '.0.', below(agent, 86, 7000), '.',
        below(agent, 87, 200), if(is_mobile, ' Mobile', '')) AS user_agent,
    one_of(visitor, 88, [1920, 390, 1366, 412, 1536, 360, 2560, 1280, 3840])::SMALLINT AS screen_width,
    one_of(visitor, 88, [1080, 844, 768, 915, 864, 800, 1440, 720, 2160])::SMALLINT AS screen_height,
    if(chance(i, 89, 92), 200, one_of(i, 90, [304, 404, 302, 301, 403, 500, 503]))::SMALLINT AS status,
    one_of(page, 91, ['text/html', 'text/html', 'text/html', 'application/json', 'image/webp', 'video/mp4'])
        AS content_type,
    one_of(i, 92, ['hit', 'miss', 'expired', 'bypass']) AS cache_result,
    concat('edge-', town % 40, '-', below(i, 93, 8)) AS server,
    (500 + skewed(page, 94, 2000000) + below(i, 95, 300))::INTEGER AS bytes_sent,
    (5 + skewed(i, 96, 3000) + below(town, 97, 150))::INTEGER AS response_ms,
    if(chance(i, 98, 70), skewed(i, 99, 1800), NULL)::INTEGER AS seconds_on_page,
    below(i, 100, 101)::SMALLINT AS scroll_percent,
    chance(session, 101, 35) AS is_new_visitor,
    if(section(page) = 'checkout' AND chance(i, 102, 30), skewed(i, 103, 99999) * 0.01, NULL)::DECIMAL(12, 2)
        AS revenue
FROM draws;
